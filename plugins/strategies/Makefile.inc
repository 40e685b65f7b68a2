noinst_LTLIBRARIES += plugins/strategies/libengine.la
plugins_strategies_libengine_la_SOURCES = \
	plugins/strategies/common/comm_buffer.h \
	plugins/strategies/common/buckets.c plugins/strategies/common/buckets.h \
	plugins/strategies/common/engine.c plugins/strategies/common/engine.h \
	plugins/strategies/common/step.c \
	plugins/strategies/common/transfer.c
ENGINE_LIBS = plugins/strategies/libengine.la

plugin_LTLIBRARIES += plugins/strategy_single_device.la
plugins_strategy_single_device_la_SOURCES = plugins/strategies/single_device/single_device.c
plugins_strategy_single_device_la_LDFLAGS = $(AS_PLUGIN)
plugins_strategy_single_device_la_LIBADD = $(ENGINE_LIBS)

plugin_LTLIBRARIES += plugins/strategy_ddp.la
plugins_strategy_ddp_la_SOURCES = plugins/strategies/ddp/ddp.c
plugins_strategy_ddp_la_LDFLAGS = $(AS_PLUGIN)
plugins_strategy_ddp_la_LIBADD = $(ENGINE_LIBS)

plugin_LTLIBRARIES += plugins/strategy_ddp_spawn.la
plugins_strategy_ddp_spawn_la_SOURCES = plugins/strategies/ddp_spawn/ddp_spawn.c
plugins_strategy_ddp_spawn_la_LDFLAGS = $(AS_PLUGIN)
plugins_strategy_ddp_spawn_la_LIBADD = $(ENGINE_LIBS)

plugin_LTLIBRARIES += plugins/strategy_ddp_sharded.la
plugins_strategy_ddp_sharded_la_SOURCES = plugins/strategies/ddp_sharded/ddp_sharded.c
plugins_strategy_ddp_sharded_la_LDFLAGS = $(AS_PLUGIN)
plugins_strategy_ddp_sharded_la_LIBADD = $(ENGINE_LIBS)

plugin_LTLIBRARIES += plugins/strategy_ddp_sharded_spawn.la
plugins_strategy_ddp_sharded_spawn_la_SOURCES = plugins/strategies/ddp_sharded_spawn/ddp_sharded_spawn.c
plugins_strategy_ddp_sharded_spawn_la_LDFLAGS = $(AS_PLUGIN)
plugins_strategy_ddp_sharded_spawn_la_LIBADD = $(ENGINE_LIBS)

plugin_LTLIBRARIES += plugins/strategy_ddp_fully_sharded.la
plugins_strategy_ddp_fully_sharded_la_SOURCES = plugins/strategies/ddp_fully_sharded/ddp_fully_sharded.c
plugins_strategy_ddp_fully_sharded_la_LDFLAGS = $(AS_PLUGIN)
plugins_strategy_ddp_fully_sharded_la_LIBADD = $(ENGINE_LIBS)

plugin_LTLIBRARIES += plugins/strategy_dp.la
plugins_strategy_dp_la_SOURCES = plugins/strategies/dp/dp.c
plugins_strategy_dp_la_LDFLAGS = $(AS_PLUGIN)
plugins_strategy_dp_la_LIBADD = $(ENGINE_LIBS)

plugin_LTLIBRARIES += plugins/strategy_auto.la
plugins_strategy_auto_la_SOURCES = plugins/strategies/auto/auto.c
plugins_strategy_auto_la_LDFLAGS = $(AS_PLUGIN)

plugin_LTLIBRARIES += plugins/strategy_ddp2.la
plugins_strategy_ddp2_la_SOURCES = plugins/strategies/ddp2/ddp2.c
plugins_strategy_ddp2_la_LDFLAGS = $(AS_PLUGIN)

plugin_LTLIBRARIES += plugins/strategy_tpu_spawn.la
plugins_strategy_tpu_spawn_la_SOURCES = plugins/strategies/tpu_spawn/tpu_spawn.c
plugins_strategy_tpu_spawn_la_LDFLAGS = $(AS_PLUGIN)

plugin_LTLIBRARIES += plugins/strategy_single_tpu.la
plugins_strategy_single_tpu_la_SOURCES = plugins/strategies/single_tpu/single_tpu.c
plugins_strategy_single_tpu_la_LDFLAGS = $(AS_PLUGIN)

plugin_LTLIBRARIES += plugins/strategy_ipu.la
plugins_strategy_ipu_la_SOURCES = plugins/strategies/ipu/ipu.c
plugins_strategy_ipu_la_LDFLAGS = $(AS_PLUGIN)

# The stub accelerators, which exist to name the stub strategies.
plugin_LTLIBRARIES += plugins/accelerator_tpu.la
plugins_accelerator_tpu_la_SOURCES = plugins/accelerators/tpu/tpu.c
plugins_accelerator_tpu_la_LDFLAGS = $(AS_PLUGIN)

plugin_LTLIBRARIES += plugins/accelerator_ipu.la
plugins_accelerator_ipu_la_SOURCES = plugins/accelerators/ipu/ipu.c
plugins_accelerator_ipu_la_LDFLAGS = $(AS_PLUGIN)

noinst_LTLIBRARIES += plugins/strategies/libdeepspeed.la
plugins_strategies_libdeepspeed_la_SOURCES = \
	plugins/strategies/deepspeed/batch.c \
	plugins/strategies/deepspeed/config.c plugins/strategies/deepspeed/config.h \
	plugins/strategies/deepspeed/strategy.c plugins/strategies/deepspeed/strategy.h \
	plugins/strategies/deepspeed/unused_keys.c \
	plugins/strategies/deepspeed/hjson.c plugins/strategies/deepspeed/hjson.h \
	plugins/strategies/deepspeed/optimization.c
DEEPSPEED_LIBS = plugins/strategies/libdeepspeed.la $(ENGINE_LIBS) $(SUPPORT_LIBS) -ljansson

plugin_LTLIBRARIES += plugins/strategy_deepspeed.la
plugins_strategy_deepspeed_la_SOURCES = plugins/strategies/deepspeed/deepspeed.c
plugins_strategy_deepspeed_la_LDFLAGS = $(AS_PLUGIN)
plugins_strategy_deepspeed_la_LIBADD = $(DEEPSPEED_LIBS)

plugin_LTLIBRARIES += plugins/strategy_deepspeed_stage_1.la
plugins_strategy_deepspeed_stage_1_la_SOURCES = plugins/strategies/deepspeed/stage_1.c
plugins_strategy_deepspeed_stage_1_la_LDFLAGS = $(AS_PLUGIN)
plugins_strategy_deepspeed_stage_1_la_LIBADD = $(DEEPSPEED_LIBS)

plugin_LTLIBRARIES += plugins/strategy_deepspeed_stage_2.la
plugins_strategy_deepspeed_stage_2_la_SOURCES = plugins/strategies/deepspeed/stage_2.c
plugins_strategy_deepspeed_stage_2_la_LDFLAGS = $(AS_PLUGIN)
plugins_strategy_deepspeed_stage_2_la_LIBADD = $(DEEPSPEED_LIBS)

plugin_LTLIBRARIES += plugins/strategy_deepspeed_stage_3.la
plugins_strategy_deepspeed_stage_3_la_SOURCES = plugins/strategies/deepspeed/stage_3.c
plugins_strategy_deepspeed_stage_3_la_LDFLAGS = $(AS_PLUGIN)
plugins_strategy_deepspeed_stage_3_la_LIBADD = $(DEEPSPEED_LIBS)

plugin_LTLIBRARIES += plugins/strategy_horovod.la
plugins_strategy_horovod_la_SOURCES = plugins/strategies/horovod/horovod.c
plugins_strategy_horovod_la_LDFLAGS = $(AS_PLUGIN)
plugins_strategy_horovod_la_LIBADD = $(ENGINE_LIBS)

include plugins/strategies/ddp_ray/Makefile.inc
