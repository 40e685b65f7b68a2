#include "plugins/common/monitor.h"
