"""The Program: typed SSA with nested blocks. This part imports no other."""
