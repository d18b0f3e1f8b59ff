client_control = declare_dependency(
  link_with: static_library(
    'control',
    files('client.cc', 'config.cc', 'escapes.cc', 'folders.cc', 'quantity.cc'),
    dependencies: [boost, messages, jsoncpp],
  ),
  dependencies: [messages, jsoncpp],
)
