view_sources = files(
  'stock_views.cc',
  'symbol_resolver.cc',
  'symbol_table.cc',
  'table_writer.cc',
)
