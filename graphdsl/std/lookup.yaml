description: Turns words into their places in a vocabulary, or places into words, as Keras's StringLookup.
params: {first_id: 0, unknown_id: -1, unknown_word: "[UNK]"}
requires:
  x: {test: $(T == 'string' or 'int' in T), expected: of strings or of integers}
inputs:
  x: $T
  vocabulary: string[size]
nodes:
  table: {when: $(T == 'string'), op: HashTableV2, key_dtype: string, value_dtype: int64}
  # A word that stands twice has its first place.
  distinct: {when: $(T == 'string'), expr: Unique(vocabulary)}
  fill:
    when: $(T == 'string')
    expr: >
      LookupTableImportV2(table, distinct.y,
      UnsortedSegmentMin(arange($size, dtype=int64) + $first_id, distinct.idx, size(distinct.y)))
  place: {when: $(T != 'string'), expr: "astype(x, int64) - $first_id"}
  found: >
    LookupTableFindV2(table, x, astype($unknown_id, int64)) if $(T == 'string')
    else GatherV2(concat([vocabulary, [str($unknown_word)]]), where(0 <= place < $size, place, $size), axis=0)
init: [fill]
outputs: {x: found}
