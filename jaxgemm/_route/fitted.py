"""The constants of estimate.py. `python -m tools.fit` rewrites the numbers, and keeps the words."""

CONSTANTS = {
    # Microseconds that an FFI call adds in a program, as no kernel's start hides behind another
    "call": 1.6,
    # Microseconds by which the planner may fall short, where the result's rows are misaligned
    "odd_result": 3.0,
    # The least time of a kernel that writes such a result, over that of its bytes at the peak
    "odd_stores": 3.2,
    # The part of an elementwise pass that XLA saves, where it could fuse that into its product
    "lost_fusion": 0.7,
    # The part of a copy that a pass takes longer, if it also transposes for the kernels
    "joined_copy": 0.3,
    # Likewise for XLA's own product
    "xla_joined_copy": 0.3,
    # The time of an elementwise pass over that of its bytes at the card's peak
    "pass_memory": 1.67,
    # Threads of such a pass that an SM finishes in a microsecond
    "pass_elements": 1600.0,
    # Microseconds for any kernel of XLA's
    "xla_launch": 0.95,
    # The time of XLA's product over that of its bytes at the card's peak
    "xla_memory": 1.09,
    # The part of the shorter of memory's time and arithmetic's that the longer does not hide
    "xla_exposed": 0.644,
    # The part of a copy that an operand costs, if it does not divide as XLA splits K
    "xla_padding": 0.836,
    # The part of a copy that an array costs, if it is no matrix as it lies
    "xla_transposing": 0.7,
    # The part of a copy that an array costs, if it passes between two dots and suits not both
    "xla_shuffling": 0.25,
    # How many times longer arithmetic takes in XLA's own kernels than in cuBLAS's
    "xla_triton": 1.15,
    # The bytes that take as long to read as one code does to read and widen
    "xla_code_bytes": 1.4,
    # Microseconds for each element of K that one block sums, and the most before XLA splits K
    "xla_step": 0.00419,
    "xla_split": 4.83,
    # Millions of multiply-adds on an SM in a microsecond
    "xla_rate_8_bit": 5.67,  # integers, and fp8 with short sums
    "xla_rate_fp8": 4.7,
    "xla_rate_16_bit": 3.17,
    "xla_rate_tf32": 1.32,
    "xla_rate_f32": 0.178,
    # How many times longer a large product's arithmetic takes, as it runs at the power limit
    "xla_sustained_16_bit": 1.12,
    "xla_sustained_tf32": 1.04,
    # The part of its time that a pass after it costs, as it leaves power for the products
    "sustained_pass_16_bit": 0.75,
    # How many times longer each takes where a row is no multiple of 16 bytes
    "xla_odd_arithmetic": 2.6,
    "xla_odd_memory": 1.11,
    "xla_odd_tiles": 2.5,  # memory again, where XLA fills whole tiles from such rows
    "xla_odd_stores": 1.9,  # and for an f32 result's part of that
}
