"""What a run looks like from outside: progress, log lines, the live page and `_report.json`.

The driver tells a `monitor.Monitor` what happens. Nothing here decides anything about the job.
"""
