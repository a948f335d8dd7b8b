"""--verify: runs a written model beside its original. `npu_alloc.verify` checks plans instead."""
