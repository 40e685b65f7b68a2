/* Builds whatever graph a JSON list describes; tests/support/graphs.py writes such scripts. Entry i
 * makes node i + 1, by which later entries name it, and node 0 is none. */
#ifndef LEVIN_TESTS_OPS_SCRIPT_H
#define LEVIN_TESTS_OPS_SCRIPT_H

#include <jansson.h>
#include <levin/graph.h>

levin_status script_build(const json_t *script, levin_graph *graph, levin_error *error);

#endif
