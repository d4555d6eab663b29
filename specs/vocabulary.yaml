description: Turns words into their line numbers in a vocabulary file, counted from 0.

inputs:
  words: string[batch]

nodes:
  table: {op: HashTableV2, key_dtype: string, value_dtype: int64}
  fill:
    op: InitializeTableFromTextFileV2
    table_handle: table
    filename: {asset: vocabulary.txt}  # `graphdsl export` copies the file along
    key_index: -2    # the whole line
    value_index: -1  # its number
  ids:
    op: LookupTableFindV2
    table_handle: table
    keys: {op: StringLower, input: words}
    default_value: {value: -1, dtype: int64}

init: [fill]  # runs once, before anything else

outputs: [ids]

tests:
  known_and_unknown_words:
    feed: {words: [The, cat, purred, on, the, mat]}
    expect: {ids: [0, 1, -1, 3, 0, 4]}
