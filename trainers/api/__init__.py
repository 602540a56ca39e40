"""The verbs: each reads its options, and calls the layers below."""
