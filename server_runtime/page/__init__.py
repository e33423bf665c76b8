"""The fleet page: what each device has been sending, for an operator's browser.

notes.py turns answered packets into digests, record.py keeps them by device, and site.py answers
requests from that record. None of them knows an HTTP library.
"""
