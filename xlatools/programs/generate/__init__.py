"""Valid modules, drawn at random. The generator knows opcodes, and no particular faults.

A module has one to six steps. Loops, branches and calls nest two deep, and hold no collectives. Most
dimensions are from 0 to 8; some modules have sizes up to 300, 131,072 elements or 7 dimensions.
"""
