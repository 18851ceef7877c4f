"""Everything that needs a GPU, in steps that each keep their figures whatever becomes of the others."""
