test('link', executable('link-tests', 'link_test.cc', dependencies: [catch2, server_link]), timeout: 600)
