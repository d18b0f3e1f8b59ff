pass_plugins = declare_dependency()
