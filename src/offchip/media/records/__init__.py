"""Tables that are read and written one row at a time, and whose cells may hold text.

`media.tables` reads a whole table as one array. These may be larger than memory.
"""
