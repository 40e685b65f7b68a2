/* mpirun -n N under_mpi MACHINES FOLDER [stall]: checks every exchange through MPI, taking the
 * ranks to be on those machines. With `stall`, the last rank stays away and the others must time
 * out. */
#include "sdk/support/clock.h"
#include "tests/unit/distributed/rank.h"

#include <stdlib.h>
#include <string.h>

static levin_status stall(rank_client *client, levin_error *error)
{
    float number = 1;
    client->run.timeout = 0.2;
    if (client->run.rank == client->run.world_size - 1)
        clock_sleep(60);
    return levin_group_exchange(client->table, LEVIN_ALL_REDUCE, LEVIN_F32, &number, 1, error);
}

int main(int count, char **arguments)
{
    const char *rank = getenv("OMPI_COMM_WORLD_RANK");
    rank = rank ? rank : getenv("PMI_RANK");
    if (count < 3 || !rank)
        return 2;
    static test_job where = {.collective = "auto", .timeout = 60, .has_mpi = 1, .crowded = 1};
    where.machines = arguments[1];
    where.folder = arguments[2];
    static rank_client client;
    levin_error error;
    levin_status status = rank_open(&client, &where, (int32_t)strtol(rank, NULL, 10), &error);
    if (status == LEVIN_OK && strcmp(process_group_backend_name(client.group), "mpi") != 0)
        status = levin_fail(&error, LEVIN_FAILED, "%s was chosen",
                            process_group_backend_name(client.group));
    if (status == LEVIN_OK)
        status = count > 3 ? stall(&client, &error) : rank_check_exchanges(&client, 40009, &error);
    if (status != LEVIN_OK)
        (void)fprintf(stderr, "%s\n", error.message);
    rank_close(&client, status != LEVIN_OK);
    return status;
}
