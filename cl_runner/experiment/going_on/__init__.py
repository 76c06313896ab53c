"""`start_from`, with which a run goes on from a finished one. docs/going-on.md is the guide.

keeping.py writes state.pt at the end of a run, and start.py reads it. restoring.py gives the next
run's method that state, and chain.py finds the test data of the earlier tasks again.

The new run only reads the old folder, and needs it no more once it has finished. Its name depends
on the old run's settings and state, and not on where that folder lies. `start_from=RUN0,RUN1` goes
on from several seeds' runs, and the report pools the results.

config/inheriting.py lists the settings that can change. A list in `scenario.class_order` or
`scenario.task_order` chose among the old data, so it is not inherited. Nor are the settings that
say where a run is computed and stored, such as `device`, `output_dir` and `keep_state`.

Tasks are numbered on from the old run's. Every class in the new test set needs new training
examples. The scenario decides how the new data are cut:

- `class_il` and `online` make tasks of `scenario.classes_per_task` classes, known and new alike.
  Fewer classes make one task.
- `task_il` makes a task for each head whose classes come again, and then tasks with new heads. If
  the data name their tasks, a known name returns to its head, and any other gets a new one.
- `domain_il` takes the tasks that the data name, or else makes one task. They may bring classes.
- `permuted` and `rotated` add `scenario.num_tasks` more permutations or angles.

The new data are read in the old format. Images get the old size and channels, texts the old
tokenizer, and tables the old categories and medians. Arrays of another shape or scale are refused,
and so is a table with a missing or an extra column.
"""
