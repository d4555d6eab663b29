"""Valid uses of the sparse, ragged and text ops, written as in examples.py.

A dict in place of an input is a node that makes it: `op` names the op, and the rest are its fields.
"""

# ruff: noqa: E501 - a table reads best with one example a line


def sparse(prefix, indices=((0, 1), (2, 0), (2, 3)), shape=(3, 4), values=None):
    fields = {"indices": list(map(list, indices)), "values": values or f"f[{len(indices)}]"}
    fields |= {"shape": list(shape), "dense_shape": list(shape)}
    return {prefix + name: value for name, value in fields.items()}


OTHER = ((0, 1), (1, 2))
CUBE = {"indices": ((0, 0, 1), (1, 2, 0)), "shape": (2, 3, 2)}
LINE = {"indices": ((0,), (1,)), "shape": (2,)}
PREFIXES = ("", "a_", "b_", "sp_", "input_")
ANY_RANK = "SparseAdd SparseSparseMaximum SparseDenseCwiseMul SparseReorder SparseReduceSum SparseReshape SparseSplit SparseFillEmptyRows"
SETTINGS = {
    "thresh": 0.0,
    "dense": "f[2]",
    "reduction_axes": [0],
    "new_shape": [-1, 2],
    "split_dim": 0,
    "num_split": 2,
    "default_value": 0.0,
}
PAIR = {"indices": [[[0, 0], [1, 1]], [[1, 0]]], "shapes": [[2, 2], [2, 2]]}
CROSS = {**PAIR, "values": ["s[2]", "s[1]"], "dense_inputs": ["s[2,3]"]}
SETS = {
    **sparse("set1_", values="i[3]"),
    **sparse("set2_", OTHER, values="i[2]"),
    "set1": "i[3,2]",
    "set2": "i[3,5]",
}
NESTED = [[0, 1, 3], [0, 2, 2, 4]]
RAGGED = {"rt_nested_splits": NESTED, "rt_dense_values": "f[4]"}
PADDED = {"shape": [-1, -1], "values": "f[4]", "default_value": 0.0}
COUNTS = {"values": [0, 2, 2], "size": 3, "weights": "f[3]", "binary_output": False}
GRAMS = {
    "separator": " ",
    "ngram_widths": [1, 2],
    "left_pad": "<",
    "right_pad": ">",
    "pad_width": 1,
    "preserve_short_sequences": False,
}
UTF8 = {"input_encoding": "UTF-8", "output_encoding": "UTF-8"}
FLOATS = {"type": "float32"}
CSR = {"op": "SparseTensorToCSRSparseMatrix", **sparse("")}
TALL = {"op": "DenseToCSRSparseMatrix", "dense_input": "f[4,2]", "indices": [[0, 0], [3, 1]]}
SQUARE = {"op": "DenseToCSRSparseMatrix", "dense_input": "f[2,2]", "indices": [[0, 0], [1, 1]]}
FEATURES = {
    "sparse_types": ["int64"],
    "num_sparse": 1,
    "dense_defaults": [[1.0, 2.0]],
    "dense_shapes": [[2]],
}

EXAMPLES = [
    # Sparse tensors
    ("SparseAdd SparseSparseMaximum SparseSparseMinimum", {**sparse("a_"), **sparse("b_", OTHER), "thresh": 0.0}),
    ("SparseAddGrad", {"backprop_val_grad": "f[3]", "a_indices": [[0, 1], [2, 0]], "b_indices": [[0, 1], [1, 2]], "sum_indices": [[0, 1], [1, 2], [2, 0]]}),
    ("SparseDenseCwiseAdd SparseDenseCwiseMul SparseDenseCwiseDiv", {**sparse("sp_"), "dense": "f[3,4]"}),
    ("SparseSoftmax", sparse("sp_")),
    ("SparseReorder SparseReduceMax SparseReduceSumSparse SparseReduceMaxSparse", {**sparse("input_"), "reduction_axes": [1]}),
    ("SparseConcat", {**PAIR, "values": ["f[2]", "f[1]"], "concat_dim": 1}),
    ("SparseSplit", {**sparse(""), "split_dim": 1, "num_split": 2}),
    ("SparseSlice", {**sparse(""), "start": [1, 0], "size": [2, 2]}),
    ("SparseSliceGrad", {"backprop_val_grad": "f[1]", "input_indices": [[0, 1], [2, 0]], "input_start": [1, 0], "output_indices": [[1, 0]]}),
    ("SparseFillEmptyRowsGrad RaggedFillEmptyRowsGrad", {"reverse_index_map": [0, 2], "grad_values": "f[3]"}),
    ("SparseSegmentSqrtN SparseSegmentSumWithNumSegments SparseSegmentMeanWithNumSegments", {"data": "f[4,2]", "indices": [0, 3, 1], "segment_ids": [0, 0, 1], "num_segments": 3}),
    ("SparseSegmentSqrtNGrad SparseSegmentSumGradV2 SparseSegmentMeanGradV2 SparseSegmentSqrtNGradV2", {"grad": "f[2,2]", "indices": [0, 3, 1], "segment_ids": [0, 0, 1], "output_dim0": 4, "dense_output_dim0": 4}),
    ("SerializeSparse SerializeManySparse AddSparseToTensorsMap AddManySparseToTensorsMap", sparse("sparse_")),
    ("DeserializeSparse", {"serialized_sparse": {"op": "SerializeSparse", **sparse("sparse_")}, "dtype": "float32"}),
    ("DeserializeSparse DeserializeManySparse", {"serialized_sparse": {"op": "SerializeManySparse", **sparse("sparse_")}, "dtype": "float32"}),
    ("SparseCross", {**CROSS, "hashed_output": False, "num_buckets": 0, "hash_key": 1, "out_type": "string", "internal_type": "string"}),
    ("SparseCross", {**CROSS, "hashed_output": True, "num_buckets": 5, "hash_key": 1, "out_type": "int64", "internal_type": "int64"}),
    ("SparseCrossV2 SparseCrossHashed", {**CROSS, "sep": b"_", "num_buckets": 5, "strong_hash": True, "salt": [1, 2]}),
    ("SparseBincount SparseCountSparseOutput", {**sparse(""), **COUNTS}),
    ("DenseCountSparseOutput", COUNTS),
    ("EditDistance", {**sparse("hypothesis_", values="i[3]"), **sparse("truth_", OTHER, values="i[2]")}),
    ("SetSize", sparse("set_", values="i[3]")),
    ("DenseToDenseSetOperation DenseToSparseSetOperation SparseToSparseSetOperation", {**SETS, "set_operation": "union"}),
    ("SparseApplyAdagrad SparseApplyProximalAdagrad SparseApplyFtrl", {**dict.fromkeys(["var", "accum", "linear"], "r[3,2]"), "grad": "f[2,2]", "indices": [0, 2], "lr": 0.5, "l1": 0.5, "l2": 0.5, "lr_power": -0.5}),
    ("ResourceSparseApplyFtrlV2 ResourceSparseApplyProximalAdagrad ResourceSparseApplyProximalGradientDescent ResourceSparseApplyRMSProp ResourceSparseApplyAdadelta", {**dict.fromkeys(["var", "accum", "linear", "ms", "mom", "accum_update"], "v[3,2]"), "grad": "f[2,2]", "indices": [0, 2], **dict.fromkeys(["lr", "alpha", "l1", "l2", "l2_shrinkage", "rho", "momentum", "epsilon"], 0.5), "lr_power": -0.5}),
    *[(ANY_RANK, {**{k: v for p in PREFIXES for k, v in sparse(p, **given).items()}, **SETTINGS}) for given in (LINE, CUBE)],
    (ANY_RANK, {**{k: v for p in PREFIXES for k, v in (sparse(p, (), (2, 2)) | {f"{p}indices": "l[0,2]"}).items()}, **SETTINGS}),
    ("SparseSoftmax SetSize SerializeManySparse", {**sparse("sp_", **CUBE), **sparse("set_", **CUBE, values="i[2]"), **sparse("sparse_", **CUBE)}),
    ("SparseSlice", {**sparse("", **CUBE), "start": [0, 1, 0], "size": [1, 2, 2]}),
    # Sparse matrices in CSR form
    ("SparseTensorToCSRSparseMatrix", sparse("")),
    ("SparseTensorToCSRSparseMatrix", sparse("", **CUBE)),
    ("DenseToCSRSparseMatrix", {"dense_input": "f[3,4]", "indices": [[0, 1], [2, 3]]}),
    ("CSRSparseMatrixToDense CSRSparseMatrixToSparseTensor CSRSparseMatrixComponents SparseMatrixNNZ SparseMatrixTranspose", {**dict.fromkeys(["sparse_input", "sparse_matrix", "csr_sparse_matrix", "input"], CSR), "index": 0, **FLOATS}),
    ("SparseMatrixMatMul", {"a": CSR, "b": "f[4,2]"}),
    ("SparseMatrixSparseMatMul", {"a": CSR, "b": TALL, **FLOATS}),
    ("SparseMatrixOrderingAMD SparseMatrixSparseCholesky", {"input": SQUARE, "permutation": [1, 0], **FLOATS}),
    ("SparseMatrixAdd SparseMatrixSoftmax SparseMatrixSoftmaxGrad", {**dict.fromkeys(["a", "b", "logits", "softmax", "grad_softmax"], CSR), "alpha": 1.0, "beta": 1.0, **FLOATS}),
    ("SparseMatrixMul", {"a": CSR, "b": "f[]"}),
    ("SparseMatrixZeros", {"dense_shape": [3, 4], **FLOATS}),
    # Ragged tensors
    ("RaggedTensorToSparse RaggedTensorToVariant", {**RAGGED, "batched_input": True}),
    ("RaggedTensorToSparse RaggedTensorToVariant", {"rt_nested_splits": [[0, 1, 3]], "rt_dense_values": "f[3,2]", "batched_input": False}),
    ("RaggedTensorFromVariant", {"encoded_ragged": {"op": "RaggedTensorToVariant", **RAGGED, "batched_input": True}, "input_ragged_rank": 1, "output_ragged_rank": 2, "Tvalues": "float32", "Tsplits": "int32"}),
    ("RaggedGather", {"params_nested_splits": NESTED, "params_dense_values": "f[4]", "indices": [1, 0], "OUTPUT_RAGGED_RANK": 2}),
    ("RaggedTensorToTensor", {**PADDED, "row_partition_tensors": [[0, 1, 4]], "row_partition_types": ["ROW_SPLITS"]}),
    ("RaggedTensorToTensor", {**PADDED, "shape": -1, "values": "f[4,2]", "default_value": "f[2]", "row_partition_tensors": NESTED, "row_partition_types": ["ROW_SPLITS", "ROW_SPLITS"]}),
    ("RaggedTensorToTensor", {**PADDED, "row_partition_tensors": [3, [0, 0, 2, 2]], "row_partition_types": ["FIRST_DIM_SIZE", "VALUE_ROWIDS"]}),
    ("RaggedTensorToTensor", {**PADDED, "shape": [2, 3, 2], "values": "f[4,2]", "row_partition_tensors": [[0, 1, 4]], "row_partition_types": ["ROW_SPLITS"]}),
    ("RaggedGather", {"params_nested_splits": [[0, 1, 3]], "params_dense_values": "f[3,2]", "indices": [[1], [0]], "OUTPUT_RAGGED_RANK": 2}),
    ("RaggedRange", {"starts": 0.0, "limits": [3.0, 4.0], "deltas": [0.5, 1.0]}),
    ("RaggedBincount RaggedCountSparseOutput", {"splits": [0, 1, 3], **COUNTS}),
    ("RaggedFillEmptyRows", {"value_rowids": [0, 0, 2], "values": "f[3]", "nrows": 4, "default_value": 0.0}),
    ("RaggedCross", {"ragged_values": ["s[3]"], "ragged_row_splits": [[0, 1, 3]], "sparse_indices": [[[0, 0], [1, 1]]], "sparse_values": ["s[2]"], "sparse_shape": [[2, 2]], "dense_inputs": ["s[2,3]"], "input_order": "RSD", "hashed_output": False, "num_buckets": 0, "hash_key": 1, "out_values_type": "string", "out_row_splits_type": "int32"}),
    # Text
    ("Substr", {"input": [b"hello", "été".encode()], "pos": 1, "len": 2}),
    ("Substr", {"input": [[b"ab", b"c"], [b"def", b"gh"]], "pos": [-2, 0], "len": [1, 2], "unit": "UTF8_CHAR"}),
    ("StringToNumber", {"string_tensor": [b"1.5", b" -2e3", b"inf"]}),
    ("StringToNumber", {"string_tensor": [b"12", b"-3 ", b"+2147483647"], "out_type": "int32"}),
    ("StringNGrams", {"data": "s[3]", "data_splits": [0, 1, 3], **GRAMS}),
    ("StringStrip StringUpper StringToHashBucket EncodeBase64", {"input": "s[2]", "string_tensor": "s[2]", "num_buckets": 3}),
    ("StaticRegexFullMatch StaticRegexReplace", {"input": "s[2]", "pattern": "(a+)[b-d]\\(", "rewrite": "\\1"}),
    ("RegexFullMatch RegexReplace", {"input": "s[2]", "pattern": b"x*(?:a|b){2}", "rewrite": b"c"}),
    ("UnicodeDecode UnicodeDecodeWithOffsets UnicodeTranscode", {"input": ["é".encode(), b"a"], **UTF8, "errors": "strict"}),
    ("UnicodeEncode", {"input_values": [104, 233, 8364], "input_splits": [0, 1, 3], **UTF8, "errors": "strict"}),
    ("UnicodeScript", {"input": [104, 233]}),
    ("UnsortedSegmentJoin", {"inputs": "s[3,2]", "segment_ids": [1, 0, 1], "num_segments": 2}),
    ("DecodeBase64", {"input": [b"aGk", b"YQ==", b"YWJj"]}),
    ("DecodeRaw DecodePaddedRaw", {"bytes": [b"abcd", b"efgh"], "input_bytes": [b"abcd", b"ef"], "fixed_length": 4, "out_type": "int16"}),
    ("DecodeCompressed", {"bytes": "s[2]"}),
    ("DecodeCSV", {"records": [b"1,2.5,a", b"3,,b"], "record_defaults": [[0], [0.5], [b"x"]]}),
    ("DecodeCSV", {"records": b"1;2;3", "record_defaults": [[0], [0]], "field_delim": ";", "select_cols": [0, 2]}),
    ("ParseExampleV2", {"serialized": [b"", b""], "names": [], "sparse_keys": [b"a"], "dense_keys": [b"b"], "ragged_keys": [b"c"], **FEATURES, "ragged_value_types": ["int64"], "ragged_split_types": ["int64"]}),
    ("ParseExample", {"serialized": [b"", b""], "names": [], "sparse_keys": [b"a"], "dense_keys": [b"b"], **FEATURES}),
    ("ParseSingleExample", {"serialized": b"", "sparse_keys": ["a"], "dense_keys": ["b"], **FEATURES}),
]  # fmt: skip
