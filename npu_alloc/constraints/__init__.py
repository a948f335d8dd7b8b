"""What users say of their board and their tensors, and what that asks of one model."""
