# A folder may use only those above it.
subdir('control')
subdir('jobs')
subdir('libomos')
subdir('omosctl')
