def infer_model(*a): pass
