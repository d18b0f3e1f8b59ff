sources = files('client_test.cc', 'json_test.cc')
test('control', executable('control-tests', sources, dependencies: [catch2, client_control]))
