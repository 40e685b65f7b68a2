PREDICT_FILES = \
	core/predict/generate.c \
	core/predict/inference.c core/predict/inference.h \
	core/predict/predict.c core/predict/predict.h \
	core/predict/writer.c core/predict/writer.h
