/* Built as a library with the name of a GPU runtime. The name is all that farside looks at. */
int gpu_runtime_is_loaded = 1;
