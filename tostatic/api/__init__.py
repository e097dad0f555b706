"""What users call to compile: `to_static`, the cache of its programs, `register_op`, the switch,
and the reports that they read. It joins staging, the passes, a back end and the run time, and may
import anything but `export/` and `cli/`.
"""
