"""A small loop language that mirrors TIR. Only `reader`, `writer` and `queries` know TVM's nodes."""
