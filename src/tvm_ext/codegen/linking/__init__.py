"""The second half of the codegen: allocate SRAM, fold uops, place tokens and encode."""
