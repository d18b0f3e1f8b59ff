client_control = declare_dependency(
  link_with: static_library(
    'control',
    files('client.cc', 'config.cc', 'folders.cc'),
    dependencies: [messages, jsoncpp],
  ),
  dependencies: [messages, jsoncpp],
)
