"""This package has plain records. The planner fills them, and verifiers and reports read them."""
