test('capture', executable('capture-tests', 'difference_test.cc', dependencies: [server_capture, catch2]))
