"""Classic models: trees, linear models, SVMs, nearest neighbours, and what prepares their features.

Each kind becomes one op, named as in Model.proto. A file has the readers of one family, each beside
its op's lowering. They compute in float64, on a matrix with a row for each sample.
"""
