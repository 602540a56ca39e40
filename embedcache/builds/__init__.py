"""`build`: a stream of texts into spaces, in this process, on several devices or on Ray."""
