"""Admitting routine jobs to a queue, while few urgent ones find it full in the long run."""

from comparison import compare_file

robust = compare_file("Admission", "queue/admission.toml")
print(robust.policy)
