"""Plain records. The planner fills them, and the verifier and the reports read them."""
