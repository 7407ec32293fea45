"""The fields of each table in a .tflite file, in the order of their slots, as far as the last that tinyq reads."""

from enum import IntEnum

Model = IntEnum("Model", "version operator_codes subgraphs description buffers metadata_buffer metadata", start=0)
Code = IntEnum("Code", "deprecated_builtin_code custom_code version builtin_code", start=0)
Subgraph = IntEnum("Subgraph", "tensors inputs outputs operators", start=0)
Operator = IntEnum(
    "Operator",
    "opcode_index inputs outputs options_type options custom_options custom_format mutated_inputs intermediates",
    start=0,
)
Tensor = IntEnum("Tensor", "shape type buffer label quantization is_variable sparsity shape_signature", start=0)
Scaling = IntEnum("Scaling", "min max scale zero_point details_type details quantized_dimension", start=0)
Sparsity = IntEnum("Sparsity", "order block_map levels", start=0)
Level = IntEnum("Level", "is_sparse size segments_type segments indices_type indices", start=0)
Buffer = IntEnum("Buffer", "data offset size", start=0)
Metadata = IntEnum("Metadata", "key buffer", start=0)

# In tflite-micro's COMPRESSION_METADATA.
Compression = IntEnum("Compression", "version subgraphs", start=0)
Palette = IntEnum("Palette", "tensor values bits", start=0)
