sources = files(
  'analysis.cc',
  'choice.cc',
  'code_references.cc',
  'dynamic_references.cc',
  'inspectors.cc',
  'split_copy.cc',
  'recorded_references.cc',
  'shape.cc',
  'split.cc',
  'unwind_references.cc',
)
uses = [pass_uses]
pass_split = declare_dependency(
  link_with: static_library('split', sources, override_options: in_batches, dependencies: uses),
  dependencies: uses,
)
