description: BERT's uncased tokeniser. Each row is [CLS], a text's pieces, [SEP], and then zeros.
params: {longest: 512}

subgraphs:
  # One line of decompositions.txt is a character, and what is left of it without its accents.
  unaccented:
    inputs: {x: "string[batch]"}
    constants: {lines: {file: decompositions.txt}}
    nodes:
      decoded: UnicodeDecode(x, "UTF-8", Tsplits=int32)
      codes: decoded.char_values
      each: arange(size(codes) + 1)
      characters: UnicodeEncode(codes, each, "UTF-8")
      line: std.lookup(characters, Substr(lines, 0, 1, unit="UTF8_CHAR"))
      # A Hangul syllable is two letters or three. The accent 0x300 stands for no third.
      syllable: clip(codes - 0xAC00, 0, 11171)
      letters: >
        stack([0x1100 + syllable // 588, 0x1161 + syllable % 588 // 28,
               where(syllable % 28 > 0, 0x11A7 + syllable % 28, 0x300)], axis=1)
      parts: >
        where(syllable == codes - 0xAC00, UnicodeEncode(ravel(letters), 3 * each, "UTF-8"),
        where(line >= 0, Substr(lines, 1, 4, unit="UTF8_CHAR")[line], characters))
      rows: UpperBound(decoded.row_splits[None], each[None, :-1])[0] - 1
      joined: UnsortedSegmentJoin(StringLower(parts, encoding="utf-8"), rows, $batch)
      result: StaticRegexReplace(joined, r"\p{Mn}", "")

  # Each turn takes the longest known piece from the start of what is left of every word.
  unfinished:
    inputs: [rest]
    nodes: {any_left: any(rest != "")}
  take_pieces:
    inputs: {table: null, sizes: null, rest: "string[words]", ids: null}
    nodes:
      shape: stack([$words, size(sizes)])
      starts: >
        Substr(broadcast_to(rest[:, None], shape), zeros(shape, int32), broadcast_to(sizes, shape))
      known: LookupTableFindV2(table, where(ids.shape[1] > 0, "##", "") + starts, -1)
      best: argmax(where(known >= 0, sizes, 0), axis=1)
      id: where(rest == "", 0, GatherV2(known, best, axis=1, batch_dims=1))
      taken: where(id > 0, minimum(sizes[best], StringLength(rest)), StringLength(rest))
    outputs:
      rest: {expr: "Substr(rest, taken, StringLength(rest))"}
      ids: {expr: "concat([ids, id[:, None]], axis=1)"}

inputs: {text: "string[batch]", vocabulary: "string[count]"}

nodes:
  table: HashTableV2(string, int32)
  fill: LookupTableImportV2(table, vocabulary, arange($count))
  special: LookupTableFindV2(table, ["[UNK]", "[CLS]", "[SEP]"], -1)

  spaced: StaticRegexReplace(UnicodeTranscode(text, "UTF-8", "UTF-8"), r"[\t\n\r\pZ]", " ")
  plain: unaccented(StaticRegexReplace(spaced, r"[\p{Cc}\p{Cf}\p{Co}\x{FFFD}]", ""))
  # Each punctuation mark and each Chinese character is a word.
  apart: >
    StaticRegexReplace(plain, r"[[:punct:]\pP\x{3400}-\x{4DBF}\x{4E00}-\x{9FFF}\x{F900}-\x{FAFF}"
    r"\x{20000}-\x{2A6DF}\x{2A700}-\x{2B81F}\x{2B920}-\x{2CEAF}\x{2F800}-\x{2FA1F}]", r" \0 ")
  split: StringSplitV2(apart, sep="")
  is_early: split.indices[:, 1] < $longest
  words: split.values[is_early]
  is_long: StringLength(words, unit="UTF8_CHAR") > 100
  loop:
    op: While
    cond: unfinished
    body: take_pieces
    input:
      table: table
      sizes: {expr: arange(max(StringLength(vocabulary))) + 1}
      rest: {expr: 'where(is_long, "", words)'}
      ids: {expr: "zeros([size(words), 0], int32)"}

  # A word with a part that is no piece is one [UNK].
  is_unknown: is_long | any(loop.ids < 0, axis=1)
  by_word: >
    concat([where(is_unknown, special[0], 0)[:, None], where(is_unknown[:, None], 0, loop.ids)], axis=1)
  pieces: by_word[by_word > 0]
  rows: broadcast_to(astype(split.indices[is_early][:, :1], int32), shape(by_word))[by_word > 0]
  counts: UnsortedSegmentSum(ones_like(rows), rows, $batch)
  places: arange(size(rows)) - (cumsum(counts, dtype=int32) - counts)[rows] + 1
  ends: minimum(counts + 1, $longest - 1)[:, None]
  columns: arange(maximum(max(ends), 1) + 1)
  fits: places < $longest - 1
  inner: ScatterNd(stack([rows, places], axis=1)[fits], pieces[fits], [$batch, size(columns)])
  ids: where(columns == 0, special[1], where(columns == ends, special[2], inner))
  mask: columns <= ends

init: [fill]
outputs: [ids, mask]
