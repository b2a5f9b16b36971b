"""Where output goes, how it is committed, and the journal from which a run resumes."""
