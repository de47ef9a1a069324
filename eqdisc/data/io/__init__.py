"""From files and objects in memory to a DataFrame or its parts, and back to a file.

files          paths and patterns, and errors that name the file
headers        the rows of names and units
spreadsheets   Excel, and the tidying of any typed table
delimited      CSV and other delimited text
packing        valid ranges and packed values, by the CF conventions
flattening     a Dataset as a table, and back
grids          NetCDF, Zarr and xarray, as one Dataset or in blocks
tables         `read_table`: any of these, whole; `write_table`: CSV, Parquet or NetCDF
partitions     `open_table`: any of these, in parts if it is large
"""
