"""The fixed parts of a TFRecord frame. It loads no Numba, so code that needs no kernel can use them too."""

# A length and its CRC come before the payload, and the payload's CRC after it.
HEADER, FOOTER = 12, 4
OVERHEAD = HEADER + FOOTER
# What is added to a rotated CRC to mask it.
MASK_DELTA = 0xA282EAD8
