"""What users pass, checked and turned into plain arrays; and results, turned back."""
