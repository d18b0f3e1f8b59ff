test('place', executable('place-tests', 'placer_test.cc', dependencies: [catch2, server_place]), timeout: 300)
executable('placer-timing', 'placer_timing.cc', dependencies: server_place, build_by_default: false)
