REGISTRY_FILES = core/registry/instance.h core/registry/options.h core/registry/registry.h
