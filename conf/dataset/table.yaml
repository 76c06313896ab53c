# Your own CSV, TSV or Parquet: dataset=table dataset.path=FILE dataset.label=COLUMN
name: table
