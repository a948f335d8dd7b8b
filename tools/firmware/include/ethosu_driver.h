/* This stands in for the driver's header, with the types in the firmware's debug information. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct ethosu_driver *ethosu_reserve_driver(void);
void ethosu_release_driver(struct ethosu_driver *);
int ethosu_invoke_v3(struct ethosu_driver *, const void *, const int, uint64_t *const,
                     const size_t *, const int, void *);
