"""The reports of a job: report.json for programs and report.html for people."""
