/* --data.text: a column of texts, as a classifier's samples. Their labels come from the table. */
#ifndef LEVIN_DATA_CSV_TEXTS_H
#define LEVIN_DATA_CSV_TEXTS_H

#include "plugins/data/common/token_samples.h"
#include "plugins/data/csv/table.h"

/* Gives a sample for each row. As `token_samples_open`, but it also warns of truncated and empty
 * texts. */
levin_status texts_open(token_samples *samples, data_source *source, const table *rows,
                        const levin_data_request *request, levin_dataset *dataset,
                        levin_error *error);

#endif
