PREDICT_FILES = \
	core/predict/generate.c \
	core/predict/inference.c core/predict/inference.h \
	core/predict/predict.c core/predict/predict.h \
	core/predict/prompt.c core/predict/prompt.h \
	core/predict/sampling.c core/predict/sampling.h \
	core/predict/transcript.c core/predict/transcript.h \
	core/predict/writer.c core/predict/writer.h
