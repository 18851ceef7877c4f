"""What one kernel can address. The argument counts mirror csrc/common/args.h."""

MAX_INDEX = 2**31 - 1
MAX_TENSORS = 40
MAX_SIZES = 80
MAX_OPERANDS = 32
MAX_SCALARS = 32
MAX_ROW_WIDTH = 2**21
