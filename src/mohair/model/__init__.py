"""The values that every other package speaks in: ids, resources, records, settings and errors.

Pure: nothing here touches a file, a socket or a clock.
"""
