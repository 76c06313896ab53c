# Loads your own CSV, TSV or Parquet table from dataset.path.

# File: It is UTF-8 text separated by commas, semicolons, tabs or bars, whose first line names the
#   columns, or Parquet, which needs the extra `parquet`. dataset.path can also be a folder with two
#   files named like train.csv and test.csv. The case and the order of the columns do not matter.
#   A text file must fit in the free memory twenty times, and Parquet needs 32 bytes a value.
# Quotes: They work as in standard CSV. But in a TSV whose every line has all its tabs, each line is
#   a row and a stray quote is text. dataset.quoted overrides that.
# Labels and tasks: They are whole numbers or names, and none may be missing. Among names, NA is a
#   name, and 007 is not 7. Names that differ only in case or a final period are refused as typing
#   errors, unless they are single letters. Classes are sorted, numerically if all are numbers.
# Split: A column named split says train, test, val or dev in each row. If the test rows' labels are
#   missing or all -1, the validation rows or a held-out share take their place.
# Features: Every other column is a feature. It holds numbers, true and false, categories, or in
#   Parquet lists of one length. Dates, amounts with units, free text, and numbers mixed with words
#   stop the run, and the message gives the dataset.ignore that leaves them out.
# Numbers: Each column may use a decimal point or a decimal comma. 1.250 beside 850 could be either,
#   so it needs dataset.decimal, as thousands separators do.
# Categories: A column that is mostly words, with up to 100 values, gets an input of 0 or 1 for each
#   value. Case, spacing and a final period do not count. A value that no training row has sets none
#   of those inputs, with a warning.
# Missing values: They are an empty cell, NA, N/A, NaN, null, None, ?, ., -, or a spreadsheet's error
#   such as #N/A. One among numbers gets the column's median, and one among categories gets an input
#   of its own. Medians and categories come from the rows that the run trains on, and run.log lists
#   them.
# Texts: With dataset.text, or a column named text, the other columns are not features. If columns
#   of numbers stand beside one that is merely named text, the run stops and asks which to read.
#
# Leaks: These columns could give the label away. dataset.keep makes any of them a plain feature.
#   A column is left out, with a warning, if it
#   - is named id or index, or has no name;
#   - holds whole numbers that all differ and mostly lie one step apart, in any order; or
#   - has one value for each class, or is part of a one-hot code of the label.
#   The run stops until you name a column in dataset.ignore or dataset.keep if it
#   - has repeated categories that each belong to one class; or
#   - has whole numbers that only rise, or only fall, down a table that is sorted by class.
#   A column is used, with a warning, if it
#   - has repeated whole numbers that each belong to one class; or
#   - has decimals that only rise, or only fall, down such a table.
#   The checks of values need 20 rows, and those that look at labels see no test rows. If they would
#   leave no feature that varies, all are used, with a warning.
#
# Banking77 (Casanueva, Temčinas, Gerz, Henderson and Vulić 2020, CC BY 4.0) is read as published:
#
#   cl-runner dataset=table dataset.path=banking_data dataset.label=category dataset.text=text \
#     scenario.classes_per_task=11 method=ewc
#
# CLINC150 (Larson et al. 2019, CC BY 3.0) comes as JSON. This makes a table of it, in which its ten
# domains are the tasks:
#
#   import json, pandas
#
#   data, domains = (json.load(open(name)) for name in ("data_full.json", "domains.json"))
#   domain = {intent: name for name, intents in domains.items() for intent in intents}
#   rows = [
#       (text, intent, domain[intent], part)
#       for part in ("train", "test")
#       for text, intent in data[part]
#   ]
#   pandas.DataFrame(rows, columns=["text", "label", "task", "split"]).to_csv("clinc150.csv")
#
#   cl-runner dataset=table dataset.path=clinc150.csv scenario=class_il \
#     scenario.classes_per_task=null method=er
name: table
