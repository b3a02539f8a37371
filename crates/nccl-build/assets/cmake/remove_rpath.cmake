# conda's compilers put their own folder into all that they link, and no flag stops them.
file(RPATH_REMOVE FILE "${FILE}")
