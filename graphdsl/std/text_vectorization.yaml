description: Turns texts into padded rows of word ids, as Keras's TextVectorization. 0 is padding, 1 unknown.
params: {output_sequence_length: 0, standardize: lower_and_strip_punctuation}
requires:
  output_sequence_length: {test: $(output_sequence_length >= 0), expected: "a number, or 0 for the longest text"}
  standardize: {choices: [lower_and_strip_punctuation, lower, strip_punctuation, none]}
inputs:
  x: string[batch]
  vocabulary: string[size]
nodes:
  # StringLower stops at a NUL, so a noncharacter stands in for it.
  lowered: >
    StaticRegexReplace(StringLower(StaticRegexReplace(x, r"\x00", "\uffff"), encoding="utf-8"), "\uffff", "\0")
    if $('lower' in lower(standardize)) else x
  stripped: >
    StaticRegexReplace(lowered, r"[[:punct:]\pP]", "") if $('strip' in lower(standardize)) else lowered
  words: StringSplitV2(StaticRegexReplace(stripped, r"[\pZ\x85]", " "), sep="")
  # A vocabulary that Keras wrote starts with the padding and the unknown word.
  first: where(ReduceJoin(vocabulary[:2], 0, separator=" ") == " [UNK]", 2, 0)
  known: std.lookup(words.values, vocabulary[first:], first_id=2, unknown_id=1)
  # At least one column, so that what follows has something to work on.
  whole: ScatterNd(words.indices, known, [$batch, maximum(words.shape[1], max(1, $output_sequence_length))])
  ids: whole[:, :$output_sequence_length] if $output_sequence_length else whole
  lengths: sum(ids != 0, axis=1, dtype=int32)
outputs: {x: ids, lengths: lengths}
